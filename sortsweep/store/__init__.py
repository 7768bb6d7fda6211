"""The window store, which keeps each trained window under a key so that trials can share and resume it.

Nothing in this package imports torch, because the driver reads the store.
"""
