"""Count the people in each frame: ``python video.py [SOURCE [DEVICE]]``."""

import sys
from pathlib import Path

import cnnc

source = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("street.mp4")
device = sys.argv[2] if len(sys.argv) > 2 else "ref"

model = cnnc.compile("pedestrian")
with cnnc.Session(model, device) as session:
    for index, result in enumerate(session.stream(source)):
        print(f"frame {index}: {len(result.boxes)} people, {result.cycles:,} cycles")
    totals = session.statistics
saved = 1 - totals["cycles"] / (totals["frames"] * model.report["cycles"])
print(f"{saved:.1%} of the work was skipped; predicted: {totals['board_fps']:,.0f} frames/s")
