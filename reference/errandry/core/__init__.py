"""Every decision, with no I/O, clock or randomness.

A command is a function of a `World`. It looks up and checks first and changes afterwards, so a refusal or
a `NotLoaded` leaves nothing half done. `step.apply` runs one, then looks again at each session that it
touched: deadlines, wakes and the ends of tasks follow from the state, so none can be missed.
"""
