"""The cheap stages of an encoder student: a static one, and exits after some of its blocks."""
