"""Network's builder methods. Type checkers read `builders.pyi`, which `make docs` writes."""


class Builders:
    """The part of a Network that has a method for each op, from when the op is declared."""
