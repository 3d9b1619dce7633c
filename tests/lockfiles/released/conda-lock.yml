# Written by gpufix. To change it, run `gpufix resolve` again.
#
# For GeForce RTX 3090 (8.6), Tesla T4 (7.5), linux-64, driver 525.60.13, glibc 2.31, Python 3.10:
#   torch 2.2.2+cu121 (pytorch, CUDA 12.1, cuDNN 8.9.2): It fits.
#
# Install it with `gpufix apply`, or from this folder with:
#   micromamba create -n demo -f conda-lock.yml
#   or: conda-lock install -n demo conda-lock.yml
#   then, in that environment: pip install --no-deps -e ./lib
#
# gpufix: {"format":1,"target":{"gpus":[{"name":"GeForce RTX 3090","compute_capability":"8.6"},{"name":"Tesla T4","compute_capability":"7.5","driver":"535.104.05"}],"driver":"525.60.13","platform":"linux-64","glibc":"2.31","python":"3.10"},"stack":[{"name":"torch","version":"2.2.2","source":"pytorch","cuda":"12.1","cudnn":"8.9.2","evidence":"documented","reason":"It fits.","local":"cu121","index":"cu121"}],"inputs":{"files":["requirements.txt"],"words":["--relax"],"exclude_newer":"2024-06-01","stack_only":false},"answer":{"relaxed":true,"changes":[{"name":"torch","before":"2.2.1","after":"2.2.2","reason":"the nearest"}],"holds":[{"name":"numpy","specifier":"<2","reason":"built against numpy 1","conda":true,"essential":false}],"findings":[{"cause":"package-mismatch","severity":"warning","confidence":"possible","summary":"Old code may break.","evidence":["a page"],"fix":"Test it.","packages":["torch"],"rule":"a-rule"}]},"digest":"cdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcd","seal":"0302c2ce448bc98d972c96596764625cee243aabdcdeecdb61b3488676fc8fcb"}
version: 1
metadata:
  content_hash:
    linux-64: fa50621ff135a147562d2333bc6fbfd05183670de0e37d38e367e119e8edbcf8
  channels:
    - url: https://files.example/lab
      used_env_vars: []
  platforms:
    - linux-64
  sources:
    - environment.yml
  custom_metadata:
    gpufix.name: demo
    gpufix.direct.clip: clip @ git+https://files.example/clip@cccccccccccccccccccccccccccccccccccccccc
    gpufix.direct.lib: -e ./lib
    gpufix.size.conda.python: '1234'
package:
  - name: python
    version: 3.10.4
    manager: conda
    platform: linux-64
    dependencies:
      zlib: '>=1.2'
    url: https://files.example/lab/linux-64/python-3.10.4-h1_0.conda
    hash:
      md5: efefefefefefefefefefefefefefefef
      sha256: abababababababababababababababababababababababababababababababab
    category: main
    optional: false
  - name: clip
    version: '1.0'
    manager: pip
    platform: linux-64
    dependencies: {}
    url: git+https://files.example/clip@cccccccccccccccccccccccccccccccccccccccc
    hash:
      sha256: cccccccccccccccccccccccccccccccccccccccc
    source:
      type: url
      url: git+https://files.example/clip@cccccccccccccccccccccccccccccccccccccccc
    category: main
    optional: false
  - name: docopt
    version: '0.6'
    manager: pip
    platform: linux-64
    dependencies: {}
    url: https://files.example/docopt-0.6.tar.gz
    hash:
      sha256: abababababababababababababababababababababababababababababababab
    category: main
    optional: false
  - name: torch
    version: 2.2.2+cu121
    manager: pip
    platform: linux-64
    dependencies: {}
    url: https://files.example/torch-2.2.2%2Bcu121-cp310-cp310-linux_x86_64.whl
    hash:
      sha256: abababababababababababababababababababababababababababababababab
    category: main
    optional: false
