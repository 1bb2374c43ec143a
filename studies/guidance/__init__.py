"""Does the fast gradient change what is generated?"""
