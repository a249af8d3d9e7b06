# Jobs that were cancelled before and after they started.
waiting=$(submit -w n1 --begin=now+1hour --wrap true)
active=$(running)
scancel "$waiting" "$active"
accounted "$active"
await prints 00:00:00 sacct -nP -j "$waiting" -s CA -S now-1hour -E now+2hours -o Elapsed
sacct -nP -j "$waiting" -o ExitCode,Elapsed,NodeList,AllocTRES
sacct -nP -j "$active" -o JobID,ExitCode | mask_id "$active"
sacct -nP -j "$active" -o State | sed 's/ by [0-9]*//'
