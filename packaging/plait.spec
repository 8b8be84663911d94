# packaging/rpm gives plait_version, and in plait_files the files, already built.

# Our libucp must never satisfy a package that needs the system's UCX.
%global __provides_exclude_from ^/usr/lib/plait/
# CMake or a bare compiler will do.
%global __requires_exclude pkg-config
# The same package on every build host: no stripping, debug packages or new compression.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

%global about %{expand:
plait moves messages and remote memory over shared memory, TCP and RDMA.
It loads rdma-core and the CUDA driver only where they are installed.}

Name: plait
Version: %{plait_version}
Release: 1
Summary: Fast messages between processes: command and libucp
License: BSD-3-Clause AND Apache-2.0 AND BSD-2-Clause AND ISC AND MIT AND Unicode-3.0
Suggests: libibverbs librdmacm fuse3

%description %{about}

The command measures, inspects and launches. It runs programs built for UCX
on plait's libucp, which lies in a private folder and leaves UCX as it is.

%package libs
Summary: Fast messages between processes: C library
Suggests: libibverbs librdmacm

%description libs %{about}

%package devel
Summary: Fast messages between processes: development files
Requires: plait-libs%{?_isa} = %{version}-%{release}

%description devel %{about}

This is the header, the static library, and files for pkg-config and CMake.

%install
mkdir -p "%{buildroot}"
cp -a "%{plait_files}/usr" "%{buildroot}"

# There are no scripts: on RHEL 8 and Fedora, glibc's own trigger runs ldconfig.

%files
%license /usr/share/licenses/plait
/usr/bin/plait
/usr/lib/plait
%doc /usr/share/man/man1/plait*
/usr/share/bash-completion
/usr/share/fish
/usr/share/zsh

%files libs
%license /usr/share/licenses/plait-libs
/usr/lib64/libplait.so.*

%files devel
/usr/include/plait.h
/usr/lib64/libplait.a
/usr/lib64/libplait.so
/usr/lib64/cmake
/usr/lib64/pkgconfig/*.pc
