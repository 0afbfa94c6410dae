# From a checkout: conda env create -f environment.yml
name: mdjrs
channels: [conda-forge, nodefaults]
dependencies:
  - python>=3.11,<3.14
  - pip
  - pip:
      - -e .
