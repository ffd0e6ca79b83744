from texstore.store.gather import *  # noqa: F403
