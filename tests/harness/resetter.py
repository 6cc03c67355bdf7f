"""A workload that makes one request, allowed or not, whenever a test says."""

# Resets the chip with each type that it is sent, and answers with the errno.
RESETTER = """if True:
    import fcntl, os, sys
    chip = os.open("/dev/accel0", os.O_RDWR)
    for line in sys.stdin:
        try:
            print(fcntl.ioctl(chip, 0x4008DC00, int(line)), flush=True)
        except OSError as error:
            print(error.errno, flush=True)
"""


def reset(resetter, kind):
    print(kind, file=resetter.stdin, flush=True)
    return int(resetter.stdout.readline())
