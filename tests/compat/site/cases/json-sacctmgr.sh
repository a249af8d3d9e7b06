# Every key of an account, a user, an association and a QOS. Each limit has its own number, so none can pass for another.
trap 'forget user nobody account lab qos bound' EXIT
manage add qos bound Description=tight Priority=7 UsageFactor=0.5 Flags=DenyOnLimit,NoDecay GraceTime=11 Preempt=normal \
  PreemptMode=requeue GrpJobs=12 GrpSubmit=13 GrpWall=14 MaxJobsPU=15 MaxJobsPA=16 MaxSubmitJobsPU=17 MaxSubmitJobsPA=18 MaxWall=19 \
  GrpTRES=cpu=20 GrpTRESMins=cpu=21 GrpTRESRunMins=cpu=22 MaxTRESMins=cpu=23 MaxTRESPA=cpu=24 MaxTRESPU=mem=25G \
  MaxTRES=gres/gpu=26 MaxTRESPerNode=cpu=27 MinTRES=cpu=2
manage add account lab Parent=physics Description=optics Organization=science Fairshare=30 GrpJobs=31 GrpSubmit=32 GrpWall=33 \
  MaxJobs=34 MaxSubmit=35 MaxWall=36 GrpTRES=cpu=37 GrpTRESMins=cpu=38 GrpTRESRunMins=cpu=39 MaxTRESMins=cpu=40 MaxTRES=cpu=41 \
  MaxTRESPerNode=cpu=42 Priority=43 QOS=bound,normal DefaultQOS=bound
manage add user nobody Account=lab
manage add coordinator Account=lab Names=nobody
sacctmgr --json show qos bound | json 'd["qos"]' | leaves 0.id
sacctmgr --json show association account=lab | json 'd["associations"]' | leaves id
sacctmgr --json show account lab WithAssoc WithCoord | json 'd["accounts"]' | leaves id
sacctmgr --json show user nobody WithAssoc WithCoord | json 'd["users"]' | leaves id
sshare --json -A lab -u nobody | json 'd["shares"]' | leaves id tres fairshare usage_normalized
