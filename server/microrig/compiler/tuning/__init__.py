"""Searches for faster schedules by measuring them. microrig.lab.tuning supplies the boards."""
