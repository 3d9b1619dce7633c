# Written by gpufix. To change it, run `gpufix resolve` again.
#
# For GeForce RTX 3090 (8.6), Tesla T4 (7.5), linux-64, driver 525.60.13, glibc 2.31, Python 3.10:
#   torch 2.2.2+cu121 (pytorch, CUDA 12.1, cuDNN 8.9.2): It fits.
#
# Install it with `gpufix apply`, or from this folder with:
#   conda env create -f environment.yml
#   or: micromamba create -f environment.yml
#   (on a machine with no NVIDIA driver, set CONDA_OVERRIDE_CUDA=12.0 first)
#   (set PIP_NO_DEPS=1 first, so that pip installs only what is listed)
#
# gpufix: {"format":1,"target":{"gpus":[{"name":"GeForce RTX 3090","compute_capability":"8.6"},{"name":"Tesla T4","compute_capability":"7.5","driver":"535.104.05"}],"driver":"525.60.13","platform":"linux-64","glibc":"2.31","python":"3.10"},"stack":[{"name":"torch","version":"2.2.2","source":"pytorch","cuda":"12.1","cudnn":"8.9.2","evidence":"documented","reason":"It fits.","local":"cu121","index":"cu121"}],"inputs":{"files":["requirements.txt"],"words":["--relax"],"exclude_newer":"2024-06-01","stack_only":false},"answer":{"relaxed":true,"changes":[{"name":"torch","before":"2.2.1","after":"2.2.2","reason":"the nearest"}],"holds":[{"name":"numpy","specifier":"<2","reason":"built against numpy 1","conda":true,"essential":false}],"findings":[{"cause":"package-mismatch","severity":"warning","confidence":"possible","summary":"Old code may break.","evidence":["a page"],"fix":"Test it.","packages":["torch"],"rule":"a-rule"}]},"digest":"cdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcd","seal":"751d73feca8045a9fc5efd48351b1c4e1678f919c9afe65c73e7bbb0ff216907"}
name: demo
channels:
  - https://files.example/lab
dependencies:
  - python=3.10.4=h1_0
  - pip:
      - clip @ git+https://files.example/clip@cccccccccccccccccccccccccccccccccccccccc
      - docopt==0.6
      - -e ./lib
      - torch @ https://files.example/torch-2.2.2%2Bcu121-cp310-cp310-linux_x86_64.whl#sha256=abababababababababababababababababababababababababababababababab
