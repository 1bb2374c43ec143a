"""The page frame and the plots."""
