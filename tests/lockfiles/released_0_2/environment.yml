# Written by gpufix. To change it, run `gpufix resolve` again.
#
# For GeForce RTX 2080 Ti (7.5), linux-64, driver 450.102.04, glibc 2.36, Python 3.6:
#   torch 1.1.0 (conda:pytorch, CUDA 10.0, cuDNN 7.5.1): pinned, and this build fits
#   cudatoolkit 10.0 (conda:pytorch, CUDA 10.0): required by torch
#
# Install it with `gpufix apply`, or from this folder with:
#   conda env create -f environment.yml
#   or: micromamba create -f environment.yml
#   (on a machine with no NVIDIA driver, set CONDA_OVERRIDE_CUDA=11.0 first)
#   (set PIP_NO_DEPS=1 first, so that pip installs only what is listed)
#
# gpufix: {"format":1,"target":{"gpus":[{"name":"GeForce RTX 2080 Ti","compute_capability":"7.5"}],"driver":"450.102.04","platform":"linux-64","glibc":"2.36","python":"3.6"},"stack":[{"name":"torch","version":"1.1.0","source":"conda:pytorch","cuda":"10.0","cudnn":"7.5.1","evidence":"documented","reason":"pinned, and this build fits","local":"","index":""},{"name":"cudatoolkit","version":"10.0","source":"conda:pytorch","cuda":"10.0","cudnn":null,"evidence":"documented","reason":"required by torch","local":"","index":""}],"inputs":{"files":["project.yml"],"words":[],"exclude_newer":"","stack_only":false},"answer":{"relaxed":false,"changes":[],"holds":[{"name":"mkl","specifier":"<2024.1","reason":"torch 1.1.0 from conda:pytorch needs a symbol that mkl dropped in 2024.1.","conda":true,"essential":true}],"findings":[]},"digest":"ab2dce9a3495d2d79d7ef60cc5a46e07d15a0159bfc9c937f4ce4949c4052195","seal":"96d501f9905f7ecf8a79e24ecc464d2986d91fa91c95e32c40a6720c75dce2bc"}
name: demo
channels:
  - http://127.0.0.1:46285/pytorch
  - http://127.0.0.1:46285/conda-forge
dependencies:
  - cudatoolkit=10.0.130=hf841e97_10
  - ninja=1.10.2=h4bd325d_1
  - numpy=1.19.5=py36_0
  - pip=21.3.1=py36_0
  - python=3.6.15=h0_0_cpython
  - pytorch=1.1.0=py3.6_cuda10.0.130_cudnn7.5.1_0
  - six=1.16.0=py36_0
  - pip:
      - alpha==1.0
