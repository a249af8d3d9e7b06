# shellcheck shell=bash
# Functions that build a stand-in for a machine with GPUs, in the folder $ROTA_AGENT_GPU_ROOT.
# The buses from 80 on are those of the second socket.

put() { mkdir -p "$(dirname "$ROTA_AGENT_GPU_ROOT/$1")" && printf '%b\n' "$2" >"$ROTA_AGENT_GPU_ROOT/$1"; }

# Two sockets of two cores, which the kernel numbers in turn, and whose ids are 3 and 7.
machine() {
  local cpu
  for cpu in 0 1 2 3; do
    put "sys/devices/system/cpu/cpu$cpu/topology/physical_package_id" $((3 + cpu % 2 * 4))
    put "sys/devices/system/cpu/cpu$cpu/topology/core_id" $((cpu / 2))
  done
  put sys/class/kfd/kfd/topology/nodes/0/properties 'cpu_cores_count 4\nsimd_count 0'
  put proc/devices 'Character devices:\n195 nvidia\n226 drm\n509 nvidia-caps\n510 nvidia-caps-imex-channels'
}

# pci BUS: sets `address`.
pci() {
  printf -v address '0000:%02x:00.0' "$1"
  put "sys/bus/pci/devices/$address/local_cpulist" "$(($1 >= 80)),$((2 + ($1 >= 80)))"
}

# nvidia UUID MINOR BUS LINK-GROUP NAME
nvidia() {
  pci "$3"
  put "proc/driver/nvidia/gpus/$address/information" "Model: \t\t $5\nGPU UUID: \t $1\nDevice Minor: \t $2\nGPU Excluded:\t No"
  echo "$1 $2 $3 $4 0 0 0 0 $5" >>"$ROTA_AGENT_GPU_ROOT/nvml"
}

# instance UUID GPU-UUID NUMBER PROFILE: its capabilities have the minors NUMBER0 and NUMBER1.
instance() {
  local line minor name
  read -r line minor _ _ _ _ _ _ name < <(grep -n "^$2 " "$ROTA_AGENT_GPU_ROOT/nvml")
  put "proc/driver/nvidia/capabilities/gpu$minor/mig/gi$3/access" "DeviceFileMinor: ${3}0"
  put "proc/driver/nvidia/capabilities/gpu$minor/mig/gi$3/ci0/access" "DeviceFileMinor: ${3}1"
  echo "$1 0 0 0 0 0 ${line%:*} $3 $name MIG $4" >>"$ROTA_AGENT_GPU_ROOT/nvml"
}

# nvidia_uses UUID PERCENT MIB
nvidia_uses() { sed -i -E "s/^($1( [0-9]+){3}) [0-9]+ [0-9]+/\1 $2 $3/" "$ROTA_AGENT_GPU_ROOT/nvml"; }

# amd KFD-NODE RENDER-MINOR BUS HIVE NAME
amd() {
  pci "$3"
  put "sys/bus/pci/devices/$address/product_name" "$5"
  mkdir -p "$ROTA_AGENT_GPU_ROOT/sys"/{"bus/pci/devices/$address/drm"/{"renderD$2","card$(($2 - 127))"},"class/drm/renderD$2"}
  ln -s "../../../bus/pci/devices/$address" "$ROTA_AGENT_GPU_ROOT/sys/class/drm/renderD$2/device"
  put "sys/class/kfd/kfd/topology/nodes/$1/properties" \
    "simd_count 440\ngfx_target_version 90010\nlocation_id $(($3 << 8))\ndomain 0\ndrm_render_minor $2\nhive_id $4"
}

# amd_uses RENDER-MINOR PERCENT MIB
amd_uses() {
  put "sys/class/drm/renderD$1/device/gpu_busy_percent" "$2"
  put "sys/class/drm/renderD$1/device/mem_info_vram_used" $(($3 << 20))
}
