#!/bin/sh
# Installs those of the named programs that are missing: venv, chromium, postgresql, pgbouncer,
# nginx, npm, lemonldap.
set -eu

is_installed() {
  case $1 in
    venv) "${PYTHON:-python3}" -c 'import ensurepip' ;;
    chromium) command -v chromium || command -v chromium-browser || command -v google-chrome ;;
    postgresql) command -v initdb || ls /usr/lib/postgresql/*/bin/initdb ;;
    lemonldap) command -v plackup && ls /usr/share/lemonldap-ng/portal ;;
    nginx | pgbouncer) PATH="$PATH:/usr/sbin" command -v "$1" ;;
    *) command -v "$1" ;;
  esac >/dev/null 2>&1
}

packages=
for program in "$@"; do
  is_installed "$program" && continue
  case $program in
    venv) packages="$packages python3-venv" ;;
    lemonldap)
      packages="$packages liblemonldap-ng-portal-perl libplack-perl"
      packages="$packages libgd-securityimage-perl libio-string-perl libimage-magick-perl" ;;
    nginx) packages="$packages nginx-light" ;;
    npm) packages="$packages nodejs npm" ;;
    *) packages="$packages $program" ;;
  esac
done
[ -n "$packages" ] || exit 0

give_up() {
  echo "Missing:$packages (as Debian names them). $1" >&2
  exit 1
}

command -v apt-get >/dev/null || give_up "Install them with your package manager, and try again."
sudo=
if [ "$(id -u)" != 0 ]; then
  command -v sudo >/dev/null || give_up "As root, run: apt-get install$packages"
  sudo=sudo
fi

echo "Installing$packages"
$sudo apt-get update -qq &&
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $packages >/dev/null ||
  give_up "apt-get could not install them; its reason is above."
