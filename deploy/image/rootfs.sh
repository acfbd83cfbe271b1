#!/usr/bin/env bash
# Usage: rootfs.sh DIR
# Fills DIR with the image's files, all but bin/ebs-plugin: the programs of tools.txt and what
# they load, copied from the Debian system that runs this script.
set -euo pipefail

root=${1:?usage: rootfs.sh DIR}
tools=$(dirname "$(realpath "$0")")/tools.txt
PATH=/usr/sbin:/usr/bin:/sbin:/bin

# copy keeps a link a link, so that e2fsck and mke2fs are stored once for all their names.
copy() {
	local source target
	source=$(realpath "$1")
	target=$(realpath "$(dirname "$1")")/$(basename "$1")
	mkdir -p "$root$(dirname "$source")" "$root$(dirname "$target")"
	install -m "$(stat -c %a "$source" | tail -c 4)" "$source" "$root$source" # drops setuid
	[[ $source == "$target" ]] || ln -sfn "$source" "$root$target"
}

mkdir -p "$root"/{etc,run,tmp}
for dir in bin sbin lib lib64; do
	[[ -e /$dir ]] || continue
	mkdir -p "$root/usr/$dir"
	if [[ -L /$dir ]]; then ln -sfn "usr/$dir" "$root/$dir"; else mkdir -p "$root/$dir"; fi
done

while read -r package programs; do
	for program in $programs; do
		path=$(command -v "$program") || {
			echo "$program is missing: install the Debian package $package" >&2
			exit 1
		}
		copy "$path"
		for library in $(ldd "$path" | grep -o '/[^ ]*'); do copy "$library"; done
	done
	[[ ! -e /usr/share/doc/$package/copyright ]] || copy "/usr/share/doc/$package/copyright"
done < <(grep -v '^#' "$tools")

copy /etc/mke2fs.conf
copy /etc/ssl/certs/ca-certificates.crt
ln -sfn /proc/self/mounts "$root/etc/mtab"
ln -sfn ebs-plugin "$root/bin/aws-ebs-csi-driver"
