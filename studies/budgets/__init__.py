"""What does budget distillation add?"""
