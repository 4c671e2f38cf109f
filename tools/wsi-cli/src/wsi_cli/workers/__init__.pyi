from .cluster import joined_cluster as joined_cluster
from .cluster import started_cluster as started_cluster
from .local import LocalWorkers as LocalWorkers
