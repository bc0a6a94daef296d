"""How a model's response moves with one feature or two."""

from cuexplain.effects.accumulated import accumulated_local_effects
from cuexplain.effects.dependence import partial_dependence, partial_dependences
from cuexplain.effects.result import Effect

__all__ = ["Effect", "accumulated_local_effects", "partial_dependence", "partial_dependences"]
