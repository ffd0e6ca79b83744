"""What one request may ask for. The OpenAPI page and docs/http.md state the same figures."""

from texstore.search.queries import MAX_K

UPLOAD_BYTES = 256 * 2**20
BODY_BYTES = 8 * 2**20
HITS = MAX_K  # k, and the rows of one page
BATCH = 256  # queries
BATCH_HITS = 25_600  # queries times k
BATCH_BOXES = 16  # each holds its whole photo in memory
IDS = 10_000
VECTOR_WIDTH = 4_096
JSON_VALUES = 2_000_000  # rows times numbers a row
ARROW_VALUES = 32_000_000
PICTURE_SIDE = 2_048
TEXT_LENGTH = 4_096
LARGEST_ID = 2**53  # JSON readers hold larger integers inexactly
UPLOADS_AT_ONCE = 4  # more wait unread
STALL_SECONDS = 60  # for an upload's next piece, since it holds one of those places
DECODERS = 4  # photos being decoded for pictures; searches never queue behind them
