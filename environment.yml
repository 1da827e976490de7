# conda env create -f environment.yml && conda activate fdsic && pip install .
name: fdsic
channels:
  - conda-forge
dependencies:
  - python=3.12
  - gnuradio-core=3.10.12
  - gnuradio-uhd
  # To build
  - cmake
  - cxx-compiler
  - eigen
  - fftw
  - libboost-devel
  - ninja
  - pip
  - pkg-config
  - pybind11
  - pybind11-abi # holds pybind11 to a release that GNU Radio's bindings can work with
  # To run. pip adds sigmf, which conda-forge lacks.
  - array-api-compat
  - h5py
  - matplotlib-base
  - onnxruntime>=1.21
  - pysoundfile
  - scipy
  - threadpoolctl
  - tqdm
