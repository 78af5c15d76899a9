"""The command that checks a machine. It imports none of the libraries that it checks."""

from uvlp.doctor import findings
from uvlp.errors import UserError


def doctor() -> None:
    """Checks the device, FFCV, the kernels and the launcher, and says how to cure what fails."""
    failed = []
    for check, text, cure in findings():
        print(f"{'FAILED' if cure else 'ok':8}{check:10}{text}", flush=True)
        if cure:
            failed.append(check)
            print(f"{'':18}Cure: {cure}.")
    if failed:
        raise UserError(f"{', '.join(failed)} failed")
