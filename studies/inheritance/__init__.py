"""Is uncertainty really inherited from the teacher?"""
