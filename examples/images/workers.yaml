# microrig image build workers.yaml --dry-run
version: 1
repository: registry.example.com/team/tpu-worker
base:
  from: docker.io/library/python:3.12
  run:
    - pip install --no-cache-dir pybind11
versions:
  0.10.2:
    packages: ["jax[tpu]==0.10.2"]
  0.9.2:
    packages: ["jax[tpu]==0.9.2"]
