# Copy to .github/workflows/. It expects model.onnx, samples.npy, and cnnc as the submodule cnnc/.
name: cnnc
on: [push, pull_request]
permissions:
  contents: read
jobs:
  simulate:
    runs-on: ubuntu-latest
    env:
      CNNC_CACHE: ${{ github.workspace }}/.cnnc-cache
    steps:
      - uses: actions/checkout@v4
        with: { submodules: true }
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: actions/cache@v4 # Verilator and the built simulator
        with:
          path: .cnnc-cache
          key: cnnc-${{ runner.os }}-${{ hashFiles('cnnc/hw/**', 'cnnc/sim/**') }}
      - run: pip install ./cnnc
      - run: cnnc model.onnx --calib samples.npy -o build/model
      - run: cnnc sim build/model --source samples.npy --frames 8 --junit build/sim.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: cnnc
          path: |
            build/sim.xml
            build/model/report.html
