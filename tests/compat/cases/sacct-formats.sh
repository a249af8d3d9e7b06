# Widths, alignment, delimiters and abbreviated names.
id=$(submit -J a-long-job-name --mem=1536M --wrap true)
accounted "$id"
sacct -X -j "$id" -o 'jobname%20,state%-12,exit,ncpus%3,reqmem'
sacct -X -j "$id" -p -o JobName,State
sacct -X -j "$id" -P --delimiter=, -n -o JobName,State
sacct -X -j "$id" -Pn --units=M -o ReqMem,AllocTRES
sacct -X -j "$id" -Pn --units=G -o ReqMem
sacct -X -j "$id" -Pn --noconvert -o ReqMem,ReqTRES
SACCT_FORMAT=JobName,Partition sacct -X -j "$id" -P
sacct -j "$id" -bP | mask_id "$id"
verdict sacct -o Colour
