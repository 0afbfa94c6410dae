"""The five methods that MDJRS-Net's paper compares with, built from this project's parts."""
