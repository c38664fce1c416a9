"""The commands and their options."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import NoReturn

from cnnc.hw.boards import BOARDS, DEFAULT_BOARD, GENERIC
from cnnc.hw.errors import BadInput

_SOURCE = "a camera index, stream URL, video, image, folder of images, .npy, or file.npz:key"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see {self.prog} --help")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _add_stream_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--source", required=True, help=_SOURCE)
    add("--frames", type=_positive, metavar="N", help="stop after N frames")
    add("--threshold", type=int, metavar="T", help="skip changes of up to T (default: adaptive)")
    add("--no-skip", action="store_true", help="send and compute every video frame whole")
    add("--scales", type=float, nargs="+", default=[1.0], metavar="S", help="an image pyramid")


def _add_board_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    boards = f"one of {', '.join(BOARDS)}, {GENERIC}; or a .toml file that describes yours"
    add("--board", default=DEFAULT_BOARD, metavar="NAME", help=boards)
    add("--link", choices=("uart", "eth"), help="default: the board's fastest")
    add("--baud", type=_positive, metavar="N", help="the UART's rate")


def _add_model_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="an ONNX file, or `pedestrian` for the bundled detector")
    add("--calib", metavar="SOURCE", help=f"typical inputs: {_SOURCE}")
    add("--mean", type=float, nargs="+", metavar="M", help="input = (pixel - mean) / std")
    add("--std", type=float, nargs="+", metavar="S", help="for pixels of 0 to 255")
    add("--bgr", action="store_true", help="the model takes blue first")
    add("--input-shape", metavar="SHAPE", help="such as 1x3x240x320")


def parse(words: list[str]) -> Namespace:
    parser = _Parser(
        prog="cnnc",
        description="Put a trained CNN on a low-cost FPGA board.",
        epilog="`cnnc model.onnx` is short for `cnnc compile model.onnx`.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, *, folder: bool = True) -> ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help="print one JSON object on stdout")
        if folder:
            sub.add_argument("folder", metavar="DIR", help="a compiled model")
        return sub

    compile = command("compile", "lower a model to weights and a schedule", folder=False)
    add = compile.add_argument
    add("-o", "--output", metavar="DIR", help="the folder to write (default: NAME.cnnc)")
    _add_board_options(compile)
    add("--lanes", type=_positive, metavar="N", help="of a generic engine: 4, 8 (default) or 16")
    add("--segments", type=_positive, metavar="N", help="its memory, in 4 KiB a lane (default: 8)")
    add("--ip", metavar="ADDRESS", help="the board's address on Ethernet")
    add("--rgmii-delays", type=float, nargs=2, metavar=("TX", "RX"), help="in ns, in the FPGA")
    _add_model_options(compile)
    add("--decode", metavar="FILE", help="a description of the detector's head")

    add = command("sim", "check the RTL against the NumPy reference").add_argument
    add("--source", help=f"{_SOURCE} (default: random data)")
    add("--frames", type=_positive, metavar="N", help="how many frames (default: 3)")
    add("--waves", action="store_true", help="write DIR/waves.vcd")
    add("--junit", metavar="FILE", help="write the outcome as JUnit XML")

    command("build", "make the board's bitstream, with timing met")

    add = command("flash", "load the bitstream, after building it if need be").add_argument
    add("--permanent", action="store_true", help="write the board's flash, and not just its SRAM")
    add("--loader-board", metavar="NAME", help="openFPGALoader's name for it, as ecpix5_r03")

    add = command("doctor", "check the tools, and test a board", folder=False).add_argument
    add("folder", nargs="?", metavar="DIR", help="a compiled model, for its board and baud rate")
    add("--board", metavar="NAME", help=f"in place of DIR (default: {DEFAULT_BOARD})")
    add("--device", help="the board to test: a serial port or udp://HOST")

    add = command("serve", "stand a simulated board behind a port, until Ctrl-C").add_argument
    add("--device", choices=("sim", "ref"), default="sim", help="the RTL (default), or NumPy")
    add("--link", choices=("uart", "eth"), help="a pseudo-terminal, or UDP on loopback")
    add("--port", type=_positive, default=0, metavar="N", help="for UDP (default: a free one)")

    run = command("run", "run a source through the model")
    _add_stream_options(run)
    add = run.add_argument
    add("--device", default="ref", help="ref (the default), sim, a serial port or udp://HOST")
    add("--score", type=float, metavar="S", help="the least score of a box")
    add("--output", metavar="y.npz", help="save the model's outputs")
    add("--held", metavar="held.npy", help="save the frames that the board held")
    add("--boxes", metavar="boxes.json", help="save the boxes as COCO results")
    add("--video", metavar="out.mp4", help="save the annotated frames")
    add("--show", action="store_true", help="show the annotated frames")

    evaluate = command("eval", "score the float and the fixed-point model side by side")
    _add_stream_options(evaluate)
    evaluate.add_argument("--labels", metavar="FILE", help="COCO JSON, MOT text or a label array")

    explore = command("explore", "compare the boards for a model, and choose one", folder=False)
    add = explore.add_argument
    add("--fps", type=float, metavar="N", help="the goal, in frames a second")
    add("--source", help="footage, to count what skipping would save on it")
    add("--frames", type=_positive, metavar="N", help="how much of it (default: 100)")
    _add_model_options(explore)

    train = command("train", "train a model that meets a board's budget", folder=False)
    add = train.add_argument
    add("data", metavar="DATA", help="a folder with a folder for each class, or COCO labels")
    add("-o", "--output", metavar="FILE", help="the model to write (default: DATA.onnx)")
    _add_board_options(train)
    add("--fps", type=float, default=10, metavar="N", help="frames a second to reach (default: 10)")
    add("--input-shape", metavar="SHAPE", help="such as 1x1x96x128 (default: chosen to suit)")
    add("--steps", type=_positive, metavar="N", help="how long to train (default: by the data)")
    add("--from-scratch", action="store_true", help="do not start from the bundled detector")
    add("--check", action="store_true", help="only check the data and choose the network")

    command("boards", "list the boards", folder=False)
    command("ops", "list the operators that run on the device", folder=False)

    first = next((word for word in words if word != "--json"), "--help")
    if first in commands.choices:
        words = [first, *words[: words.index(first)], *words[words.index(first) + 1 :]]
    elif first in ("-h", "--help"):
        words = [first]
    else:
        words = ["compile", *words]
    return parser.parse_args(words)
