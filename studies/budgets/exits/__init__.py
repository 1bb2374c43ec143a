"""Do an encoder's cheap stages gain from distillation?"""
