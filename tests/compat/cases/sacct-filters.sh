# Selection by name, state, partition, node and time.
tag=tag$$
good=$(submit -J "$tag" -w n1 --wrap true)
bad=$(submit -J "$tag" -p short -w g1 --wrap 'exit 1')
accounted "$good" "$bad"
for filter in '-r short' '-N n1' '-s F -S now-1hour -E now' '-s CD,F -S now-1hour -E now' '-S now-2days -E now-1days' "-u $(id -un)"; do
  read -ra words <<<"$filter"
  echo "${filter/$(id -un)/USER}: $(sacct -nXP --name="$tag" "${words[@]}" -o State | xargs)"
done
sacct -nXP -j "$good" -j "$bad" -o State
