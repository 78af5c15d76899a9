"""The script for a launcher: `deepspeed [its flags] launch/train.py pretrain ...`, or torchrun."""

from uvlp.cli.main import main

if __name__ == "__main__":
    main()
