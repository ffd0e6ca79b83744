from texstore.store.models import *  # noqa: F403
