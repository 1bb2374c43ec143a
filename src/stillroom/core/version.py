"""The version, which both distributions take from here."""

VERSION = "0.1.0"
