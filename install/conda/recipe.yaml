# rattler-build build -r install/conda/recipe.yaml -c conda-forge
package:
  name: gnuradio-fdsic
  version: 0.3.3

source:
  path: ../..

build:
  number: 0
  script:
    - cmake -S . -B build-recipe -G Ninja ${CMAKE_ARGS}
      -DCMAKE_INSTALL_PREFIX=$PREFIX -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_PREFIX_PATH=$PREFIX
      -DPYTHON_EXECUTABLE=$PYTHON -DGR_PYTHON_DIR=$SP_DIR
    - cmake --build build-recipe --target install --parallel ${CPU_COUNT}

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - cmake
    - ninja
    - pkg-config
  host:
    - python 3.12.*
    - eigen
    - fftw
    - fmt
    - gnuradio-core 3.10.12.*
    - libboost-devel
    - numpy
    - pybind11
    - pybind11-abi
    - spdlog
    - volk
  run:
    # SigMF files also need `pip install sigmf`, which conda-forge lacks.
    - python
    - array-api-compat
    - h5py
    - matplotlib-base
    - onnxruntime >=1.21
    - pysoundfile
    - scipy >=1.11
    - threadpoolctl
    - tqdm

tests:
  - script:
      - fdsic demo --seconds 0.01
      - test -f $PREFIX/share/gnuradio/grc/blocks/fdsic_canceller.block.yml

about:
  summary: Self-interference cancellation for full-duplex radios, in GNU Radio
  license: GPL-3.0-or-later
  license_file: LICENSE
