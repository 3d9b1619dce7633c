# gpufix's own conda package. From the top of the repository:
#   rattler-build build --recipe recipes/conda -c conda-forge
package:
  name: gpufix
  version: 0.6.0

source:
  path: ../..

build:
  noarch: python
  number: 0
  script: python -m pip install . --no-deps --no-build-isolation
  python:
    entry_points:
      - gpufix = gpufix.cli.main:program

requirements:
  host:
    - python >=3.10
    - hatchling >=1.27
    - pip
  run:
    - python >=3.10
    - charset-normalizer >=3.3
    - filelock >=3.13
    - msgspec >=0.21
    - nvidia-ml-py >=12.535
    - packaging >=26.3
    - platformdirs >=4
    - pyyaml >=6
    - remotezip >=0.12
    - requests >=2.32
    - resolvelib >=1.2
    - rich >=13
    - shtab >=1.9.3
    - tomli >=2.2
    - tomli-w >=1
    - tomlkit >=0.13
    # The package "uv" has the program alone; this one adds the module that finds it.
    - python-uv >=0.14
  run_constraints:
    - py-rattler >=0.30

tests:
  - script:
      - gpufix --version
      - gpufix resolve --recipe torch --gpu A100 --driver 550 --platform linux-64 --offline
      - python -c "import uv; uv.find_uv_bin()"

about:
  summary: Resolve, lock and install a torch / CUDA / cuDNN stack that fits your GPU and driver
  license: MIT
  license_file: LICENSE
