#!/usr/bin/env bash
# Lays out the image's files, on Debian: the agent, glibc and the root certificates.
# The libraries are this machine's, or with a third argument those of the Debian packages in that folder.
set -euo pipefail

agent=${1:?usage: rootfs.sh AGENT FOLDER [DEBS]}
root=${2:?usage: rootfs.sh AGENT FOLDER [DEBS]}

install -D "$agent" "$root/usr/bin/gpuledger"
# Vulnerability scanners look for the packages' versions here.
statuses=$root/var/lib/dpkg/status.d
mkdir -p "$statuses"
installed=(ca-certificates)

if [[ ${3:-} ]]; then
    for deb in "$3"/*.deb; do
        dpkg-deb --extract "$deb" "$root"
        dpkg-deb --field "$deb" >"$statuses/$(dpkg-deb --field "$deb" Package)"
    done
    # The second is a link to the licence in a package that the image lacks.
    rm -r "$root"/usr/lib/*/gconv "$root/usr/share/doc/libgcc-s1"
    install -D -m 644 {,"$root"}/usr/share/doc/libgcc-s1/copyright
else
    installed+=(libc6 libgcc-s1)
    libraries=$(ldd "$agent" | grep -o '/[^ ]*')
    glibc=$(dirname "$(grep '/libc\.so' <<<"$libraries")")
    # NVIDIA's library is loaded from the host, and takes these from the image.
    for library in $libraries "$glibc"/{libdl.so.2,libm.so.6,libpthread.so.0,librt.so.1}; do
        install -D "$library" "$root$library"
    done
fi

install -D -m 644 {,"$root"}/etc/ssl/certs/ca-certificates.crt
install -D -m 644 {,"$root"}/etc/os-release
echo 'root:x:0:0::/:/sbin/nologin' >"$root/etc/passwd"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"

for package in "${installed[@]}"; do
    dpkg-query --status "$package" >"$statuses/$package"
    install -D -m 644 {,"$root"}"/usr/share/doc/$package/copyright"
done
install -D -m 644 -t "$root/usr/share/doc/gpuledger" "$(dirname "$0")"/../LICENSE-*
