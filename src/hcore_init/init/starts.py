"""The `_target_` paths of four initializations. They are hashed into the ids of stored runs, so they cannot change."""

from hcore_init.init.default import default_ as default_
from hcore_init.init.lsuv import lsuv_ as lsuv_
from hcore_init.init.scaled_start import scaled_start_ as scaled_start_
from hcore_init.init.xavier import xavier_normal_ as xavier_normal_
