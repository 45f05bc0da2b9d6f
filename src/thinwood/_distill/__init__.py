"""Distillation: a small sum of new trees learns a teacher's answers."""
