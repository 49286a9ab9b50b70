# deepnet run examples/multi30k_distill. For a run of your own, copy this folder and add settings.
extends multi30k_distill
