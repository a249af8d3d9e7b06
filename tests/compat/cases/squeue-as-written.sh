# Limits are rounded up to minutes and never cut short, and a licence is shown as it was asked for.
show "$(held -t 1:30)" %l
show "$(held -t 2-)" '[%.9l] [%.9L] [%5l]'
show "$(held)" '[%.5l]'
show "$(held -L solver)" %W
show "$(held -L solver:1)" %W
squeue -h --noconvert -j "$(held --mem=2G)" -o %m
squeue -h --priority -j "$(held -p main,short -t 5)" -o %P
