"""Is it content, weighting or step count that harms a model?"""
