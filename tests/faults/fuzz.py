"""`python -m tests.faults.fuzz [EXAMPLES]`: the parsers' property tests, with many more examples."""

import sys
from pathlib import Path

import pytest

examples = 40

if __name__ == "__main__":
    from tests.faults import fuzz

    fuzz.examples = int(sys.argv[1]) if sys.argv[1:] else 10_000
    sys.exit(pytest.main(["-q", "--timeout=0", str(Path(__file__).with_name("test_parsers.py"))]))
