"""Batches that live with Dask. Importing a module of this package needs the extra `dask`."""

from prspec.extras import import_extra

import_extra("dask", extra="dask", purpose="Training on a cluster")
