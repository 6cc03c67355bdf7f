"""Shows that PyTorch loads in a sandbox, and that the gate answers there."""

import os

import torch

os.close(os.open("/dev/accel0", os.O_RDWR))
print(torch.__version__)
