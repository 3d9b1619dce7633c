# Written by gpufix. To change it, run `gpufix resolve` again.
#
# For GeForce RTX 2080 Ti (7.5), linux-64, driver 450.102.04, glibc 2.36, Python 3.6:
#   torch 1.1.0 (conda:pytorch, CUDA 10.0, cuDNN 7.5.1): pinned, and this build fits
#   cudatoolkit 10.0 (conda:pytorch, CUDA 10.0): required by torch
#
# Install it with `gpufix apply`, or from this folder with:
#   micromamba create -n demo -f conda-lock.yml
#   or: conda-lock install -n demo conda-lock.yml
#
# gpufix: {"format":1,"target":{"gpus":[{"name":"GeForce RTX 2080 Ti","compute_capability":"7.5"}],"driver":"450.102.04","platform":"linux-64","glibc":"2.36","python":"3.6"},"stack":[{"name":"torch","version":"1.1.0","source":"conda:pytorch","cuda":"10.0","cudnn":"7.5.1","evidence":"documented","reason":"pinned, and this build fits","local":"","index":""},{"name":"cudatoolkit","version":"10.0","source":"conda:pytorch","cuda":"10.0","cudnn":null,"evidence":"documented","reason":"required by torch","local":"","index":""}],"inputs":{"files":["project.yml"],"words":[],"exclude_newer":"","stack_only":false},"answer":{"relaxed":false,"changes":[],"holds":[{"name":"mkl","specifier":"<2024.1","reason":"torch 1.1.0 from conda:pytorch needs a symbol that mkl dropped in 2024.1.","conda":true,"essential":true}],"findings":[]},"digest":"ab2dce9a3495d2d79d7ef60cc5a46e07d15a0159bfc9c937f4ce4949c4052195","seal":"af1d7968e53395c0b1e11175084281a499e76d7e73437ffc5be51f4baef64c2e"}
version: 1
metadata:
  content_hash:
    linux-64: 8f4b2a4ee421f8cce85e995f0a809e473064a555e3f5f88b21a39b843eb4a43e
  channels:
    - url: http://127.0.0.1:46285/pytorch
      used_env_vars: []
    - url: http://127.0.0.1:46285/conda-forge
      used_env_vars: []
  platforms:
    - linux-64
  sources:
    - environment.yml
  custom_metadata:
    gpufix.name: demo
    gpufix.size.conda.cudatoolkit: '404'
    gpufix.size.conda.ninja: '405'
    gpufix.size.conda.numpy: '854'
    gpufix.size.conda.pip: '851'
    gpufix.size.conda.python: '463'
    gpufix.size.conda.pytorch: '1010'
    gpufix.size.conda.six: '852'
    gpufix.size.pip.alpha: '843'
package:
  - name: cudatoolkit
    version: 10.0.130
    manager: conda
    platform: linux-64
    dependencies: {}
    url: http://127.0.0.1:46285/conda-forge/linux-64/cudatoolkit-10.0.130-hf841e97_10.tar.bz2
    hash:
      md5: 2bd725112be1ba65159b2d788e8e2a94
      sha256: 3ee95f575b0a68fca411bef29ca5ddd1d3aec5966ea6a780cf69bf52a5ea2e8f
    category: main
    optional: false
  - name: ninja
    version: 1.10.2
    manager: conda
    platform: linux-64
    dependencies: {}
    url: http://127.0.0.1:46285/conda-forge/linux-64/ninja-1.10.2-h4bd325d_1.tar.bz2
    hash:
      md5: ad48c96ba71c3097939ea796994744fa
      sha256: 888767057814289a57ab2db0c6712db5ec02a19e719f7058dd4f0de30342bb3c
    category: main
    optional: false
  - name: numpy
    version: 1.19.5
    manager: conda
    platform: linux-64
    dependencies:
      python: 3.6.*
    url: http://127.0.0.1:46285/conda-forge/linux-64/numpy-1.19.5-py36_0.tar.bz2
    hash:
      md5: 33f67b412c6b27e801f768a84092636a
      sha256: c89e6e8da13d4ed9aef11f1df9a2530ade2e412f96db875d21522f05a66026a0
    category: main
    optional: false
  - name: pip
    version: 21.3.1
    manager: conda
    platform: linux-64
    dependencies:
      python: 3.6.*
    url: http://127.0.0.1:46285/conda-forge/linux-64/pip-21.3.1-py36_0.tar.bz2
    hash:
      md5: a989b54931897d3d7b3a185ab14b66f4
      sha256: 537572258351c073b618d149c7c8dd72921b84f99de65ee2c3380bb492ab2a77
    category: main
    optional: false
  - name: python
    version: 3.6.15
    manager: conda
    platform: linux-64
    dependencies:
      pip: ''
    url: http://127.0.0.1:46285/conda-forge/linux-64/python-3.6.15-h0_0_cpython.tar.bz2
    hash:
      md5: 617c631acfe66e9b2d05c10f4d4eb5d3
      sha256: 209ab9c6856220f4267300280938a6efcc8dc4ffef711734b454dde8d2861d4e
    category: main
    optional: false
  - name: pytorch
    version: 1.1.0
    manager: conda
    platform: linux-64
    dependencies:
      cudatoolkit: '>=10.0,<10.1'
      ninja: ''
      numpy: '>=1.11'
      python: 3.6.*
    url: http://127.0.0.1:46285/pytorch/linux-64/pytorch-1.1.0-py3.6_cuda10.0.130_cudnn7.5.1_0.tar.bz2
    hash:
      md5: 6030c34a84b60aea5086df4fec8f4e25
      sha256: 99f25ce99f3e66f60841ac3773a1cd2e15f7ebd595f8fb97b41560aefc3841b7
    category: main
    optional: false
  - name: six
    version: 1.16.0
    manager: conda
    platform: linux-64
    dependencies:
      python: 3.6.*
    url: http://127.0.0.1:46285/conda-forge/linux-64/six-1.16.0-py36_0.tar.bz2
    hash:
      md5: d07e797610a000d0b9265cf551fe1399
      sha256: 78b985be047ff54724558d237c3502b6d8a440d6bb1323e690ecafa04a241aa0
    category: main
    optional: false
  - name: alpha
    version: '1.0'
    manager: pip
    platform: linux-64
    dependencies: {}
    url: http://127.0.0.1:46285/packages/c4/7a/b7ef223b47983cd3931321aeabe95974b589041ce50932205fecedb2a7b1/alpha-1.0-py3-none-any.whl
    hash:
      sha256: c47ab7ef223b47983cd3931321aeabe95974b589041ce50932205fecedb2a7b1
    category: main
    optional: false
