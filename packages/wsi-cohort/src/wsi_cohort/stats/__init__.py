"""Survival statistics. A higher score always means a higher risk; no sign is ever flipped."""
