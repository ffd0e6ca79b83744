# What the package exports. Type checkers read this file, and so does the lazy loader in __init__.py.
from .api import backfill as backfill
from .api import classify as classify
from .api import compact as compact
from .api import evaluate as evaluate
from .api import export as export
from .api import export_labels as export_labels
from .api import import_labels as import_labels
from .api import index as index
from .api import ingest as ingest
from .api import open as open
from .api import prune as prune
from .api import show as show
from .api import train as train
from .api import verify as verify
from .descriptors.sets import FeatureSet as FeatureSet
from .descriptors.wlc import wlc as wlc
from .descriptors.wsd import wsd as wsd
from .errors import TexstoreError as TexstoreError
from .exports.target import ExportReport as ExportReport
from .pipeline.classify import ClassifyReport as ClassifyReport
from .pipeline.compact import CompactReport as CompactReport
from .pipeline.evaluate import EvaluateReport as EvaluateReport
from .pipeline.index import IndexReport as IndexReport
from .pipeline.ingest.reports import BackfillReport as BackfillReport
from .pipeline.ingest.reports import IngestReport as IngestReport
from .pipeline.label_transfer import ImportReport as ImportReport
from .pipeline.prune import PruneReport as PruneReport
from .pipeline.show import Shown as Shown
from .pipeline.train import TrainReport as TrainReport
from .pipeline.verify import VerifyReport as VerifyReport
from .reader import Store as Store
from .search.queries import Query as Query

__version__: str
