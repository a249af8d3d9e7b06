# One element, or several, of a pending array.
id=$(held --array=1-6)
squeue -h -j "${id}_2" -o '%i %K %t' | mask_id "$id"
squeue -h -r -j "${id}_2,${id}_5" -o %K
same 'array id' "$(squeue -h -j "$id" -o %F)" "$id"
scancel "${id}_[2-3]"
squeue -h -r -j "$id" -o %K | xargs
