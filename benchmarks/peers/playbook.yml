# Takes `archive`, `release` and `pki` as extra variables.
- name: Install etcd
  hosts: all
  become: true
  vars:
    address: "{{ inventory_hostname }}"
    addresses: "{{ groups.all }}"
  tasks:
    - name: Check the release and make the certificates
      ansible.builtin.command:
        argv: "{{ [playbook_dir + '/prepare.sh', pki, archive] + addresses }}"
      when: (pki + '/ready') is not exists
      delegate_to: localhost
      run_once: true
      become: false

    - name: Create the user and group
      ansible.builtin.user:
        name: etcd
        system: true
        create_home: false
        shell: /usr/sbin/nologin

    - name: Create the folders
      ansible.builtin.file:
        path: "{{ item }}"
        state: directory
        owner: etcd
        group: etcd
        mode: "0700"
      loop: [/etc/etcd/pki, /var/lib/etcd]

    - name: Unpack the release
      ansible.builtin.unarchive:
        src: "{{ archive }}"
        dest: /usr/local/src
        creates: /usr/local/src/{{ release }}/etcd

    - name: Install the certificates
      ansible.builtin.copy:
        src: "{{ pki }}/{{ item.from }}"
        dest: /etc/etcd/pki/{{ item.to }}
        owner: etcd
        group: etcd
        mode: "0600"
      loop:
        - { from: ca.crt, to: ca.crt }
        - { from: "{{ address }}.pem", to: member.pem }
        - { from: admin.pem, to: admin.pem }

    - name: Install the unit
      ansible.builtin.template:
        src: etcd.service.j2
        dest: /etc/systemd/system/etcd.service
        mode: "0644"
      register: unit

    - name: Start etcd
      ansible.builtin.systemd_service:
        name: etcd
        enabled: true
        state: "{{ 'restarted' if unit.changed else 'started' }}"

    - name: Wait for a linearizable read
      ansible.builtin.uri:
        url: http://127.0.0.1:2381/health
      register: health
      until: health.status == 200
      retries: 100
      delay: 0.1
