name: demo
channels: [pytorch, conda-forge]
dependencies: [pytorch=1.1.0, six, {pip: [alpha]}]
