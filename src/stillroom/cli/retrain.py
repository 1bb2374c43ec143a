"""The process that the labelling page starts to distil a run again. It is no command of the user's."""

import os
import sys
from pathlib import Path

from stillroom.core.errors import StillroomError
from stillroom.core.extras import installed


def main(run: Path) -> None:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # As the command line does.
    try:
        with installed():
            from stillroom.distillation.pipeline import run_again
            from stillroom.modeling.memory import reuse_freed_memory

            reuse_freed_memory()
            run_again(run)
    except StillroomError as error:
        sys.exit(f"Error: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        sys.exit("It was stopped.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
