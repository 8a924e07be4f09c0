"""The command line of a module of benchmarks."""

import argparse


def choose(description, *benchmarks):
    """The benchmarks that were named, and the scale."""
    by_name = {each.__name__: each for each in benchmarks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(by_name)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(by_name):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    return [by_name[name] for name in arguments.names or by_name], arguments.scale
