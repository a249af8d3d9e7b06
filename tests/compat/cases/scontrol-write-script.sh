# The script of a queued job can be read back.
printf '#!/bin/bash\necho kept\n' >job.sh
id=$(submit -H job.sh)
scontrol write batch_script "$id" - | sed "s/^/script: /"
scontrol write batch_script "$id" copy >/dev/null
cmp job.sh copy && echo same
scontrol show hostlistsorted n10,n2,n1,g1
